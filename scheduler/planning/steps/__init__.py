"""The steps of the planner. Each takes a situation, and returns its part of the plan."""
