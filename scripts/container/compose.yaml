# Unpack the tarball as ./cuguard, and make ./traces, which the container's user must be able to write.
services:
  train:
    image: my-image
    # Compose forgets the image's ENTRYPOINT and CMD when it is given an entrypoint, so `command` repeats both.
    entrypoint: ["/opt/cuguard/lib/cuguard/entrypoint", "--fix", "--"]
    command: ["python", "train.py"]
    environment:
      CUGUARD_OUTPUT: /traces
      CUGUARD_RUN_READABLE: "1"
    volumes:
      - ./cuguard:/opt/cuguard:ro
      - ./traces:/traces
