"""From a loaded task to its answer: streams, the engines that run them, and the predictor."""
