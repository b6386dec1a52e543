"""The controller's HTTP side: the dashboard, its JSON API, Prometheus metrics and Ryu's `ofctl_rest` routes."""
