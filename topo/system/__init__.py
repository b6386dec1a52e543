"""The machine under the testbed: namespaces, devices, cables and programs."""
