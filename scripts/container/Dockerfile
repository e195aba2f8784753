# An image to COPY --from, or to use as an init container. In the unpacked tarball:
#
#   docker build -t cuguard -f share/cuguard/Dockerfile .

# Only the init container needs a base, for cp.
ARG BASE=busybox:1.37
FROM ${BASE}
COPY bin/cuguard /opt/cuguard/bin/
COPY lib/libcuguard.so /opt/cuguard/lib/
COPY lib/cuguard /opt/cuguard/lib/cuguard
COPY share/doc/cuguard /opt/cuguard/share/doc/cuguard
CMD ["cp", "-R", "/opt/cuguard/.", "/cuguard"]
