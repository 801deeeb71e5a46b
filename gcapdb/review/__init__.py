"""The review page: a local web server over one client, and the files that it serves."""
