"""Kubernetes, through kubectl. A block is a Job, and each of its nodes is a pod."""
