"""The worker as a service: HTTP, answers for the whole job, subscriptions, metrics and the web page."""
