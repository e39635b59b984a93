"""`make servers`: installs what the slow tests run against, unless it is there already."""

from jvm_build import java_command

from harness import doors, kerberos, keycloak, programs, release

keycloak.distribution()
doors.node_opcua()
programs.from_conda("jaeger-all-in-one")
java_command("SpringRetry")
kerberos.client_with_kerberos()
for version in release.RELEASES:
    release.released_bin(version)
