"""What a network learns: the losses of each kind of task, and of a teacher."""
