"""Drive a real node from another process. The demo, the soak and the tests share this."""
