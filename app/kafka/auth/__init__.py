"""How a connection logs in to its brokers: passwords, certificates, OAuth and Kerberos."""
