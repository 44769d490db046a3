"""The class of an object or a scene, from a trained task."""
