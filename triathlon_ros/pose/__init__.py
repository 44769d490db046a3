"""6-DoF poses: propose, refine, verify."""
