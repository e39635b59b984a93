"""SFTP, MQTT, OPC UA and mail servers. Each protocol's file imports a library that is an extra.

kind.py          how they are opened and checked, and stub.py what stands in for one
server.py        a request, with all that it may have to wait for
session.py       what steps ask for, and what each protocol provides
file_system.py   whole files, on SFTP (sftp.py) or on this machine (local_disk.py)
mqtt.py, smtp.py, opcua.py, and opcua_values.py for OPC UA's types
"""
