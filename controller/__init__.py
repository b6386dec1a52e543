"""The controller: it measures traffic, routes it over OpenFlow and rewires the optics over SCPI."""
