"""How the shipped task `tabletop` is made."""
