"""The switches' side: connections, and OpenFlow messages."""
