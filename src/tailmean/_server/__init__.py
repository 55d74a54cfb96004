"""A model behind HTTP: the routes, their limits, and the batching of concurrent requests."""
