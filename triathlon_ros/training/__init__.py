"""Make a task from data: by training, which needs torch, or by teaching, which needs none."""
