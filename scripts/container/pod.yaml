apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  initContainers:
    - name: cuguard
      image: cuguard  # built from the Dockerfile beside this file
      imagePullPolicy: IfNotPresent
      volumeMounts:
        - {name: cuguard, mountPath: /cuguard}
  containers:
    - name: train
      image: my-image
      imagePullPolicy: IfNotPresent
      # Without --exec, cuguard stays as the parent, and can explain an abort or a kill too.
      command: ["/cuguard/bin/cuguard", "run", "--fix", "--"]
      args: ["python", "train.py"]  # the image's ENTRYPOINT and CMD
      env:
        - {name: CUGUARD_LOG_FILE, value: /dev/termination-log}
        - {name: CUGUARD_OUTPUT, value: /cuguard/traces}
      volumeMounts:
        - {name: cuguard, mountPath: /cuguard}
  volumes:
    - {name: cuguard, emptyDir: {}}
