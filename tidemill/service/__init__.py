"""The worker as a service: HTTP, answers for the whole job, metrics, and more workers."""
