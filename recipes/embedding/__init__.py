"""Make the shipped embedders, which tasks that are taught by examples describe views with."""
