"""The stages as Ray Serve deployments."""
