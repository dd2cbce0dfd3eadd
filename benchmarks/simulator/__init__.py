"""A seeded simulation of a busy cluster, which measures the real planner against other ways to get nodes."""
