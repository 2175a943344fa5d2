"""All talk with the API server. Only this package imports `kubernetes`."""
