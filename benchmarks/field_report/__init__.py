"""How `tabletop` and the poses of meshes do on every real data set."""
