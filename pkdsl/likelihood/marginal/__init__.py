"""The likelihood with the etas integrated out, which gives the OFV."""
