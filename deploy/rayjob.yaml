# One run on a Kubernetes cluster with KubeRay 1.6 or later. Set the images and the replica counts, and make --expect
# their sum. Ask only for workers that have a node, because KubeRay starts the run once every pod is ready. For the arm64
# group, the image must be built for both architectures. The database comes from a Secret:
#
#   kubectl create secret generic kernelfleet --from-file=KERNELFLEET_DB=./file-holding-the-url
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kernelfleet
spec:
  entrypoint: kernelfleet run full --address auto --expect 2 --join-timeout 600 --label where=kubernetes
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  # A worker that cannot be scheduled fails the job after this long.
  preRunningDeadlineSeconds: 900
  activeDeadlineSeconds: 14400
  # Exit code 1 is a finding, which running again does not cure.
  backoffLimit: 0
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      # With no CPUs to offer, the head is not measured.
      rayStartParams: {num-cpus: "0", node-ip-address: $POD_IP}
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
          nodeSelector: &amd64 {kubernetes.io/arch: amd64}
          containers:
            - name: ray-head
              image: &image kernelfleet:0.2.0
              env:
                - &pod-ip
                  name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
                - name: KERNELFLEET_DB
                  valueFrom: {secretKeyRef: {name: kernelfleet, key: KERNELFLEET_DB}}
              resources:
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 1000
        rayStartParams: {node-ip-address: $POD_IP}
        template:
          metadata: &worker-metadata
            labels: {kernelfleet/role: worker}
          spec: &cpu-worker
            securityContext: *unprivileged
            nodeSelector: *amd64
            affinity:
              # One worker on a node, even across overlapping jobs.
              podAntiAffinity: &one-per-node
                requiredDuringSchedulingIgnoredDuringExecution:
                  - topologyKey: kubernetes.io/hostname
                    labelSelector:
                      matchLabels: {kernelfleet/role: worker}
              # GPU nodes are left to the gpu group.
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions:
                        - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
            containers:
              - name: ray-worker
                image: *image
                env: &worker-env
                  - *pod-ip
                  # A pod's own name changes with every run; its node's name makes a history.
                  - name: KERNELFLEET_MACHINE
                    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
                # Whole CPUs, with requests equal to limits, get cores of their own under the static CPU manager.
                resources:
                  limits: {cpu: "4", memory: 8Gi}
      - groupName: arm64
        replicas: 0
        minReplicas: 0
        maxReplicas: 1000
        rayStartParams: {node-ip-address: $POD_IP}
        template:
          metadata: *worker-metadata
          spec:
            <<: *cpu-worker
            nodeSelector: {kubernetes.io/arch: arm64}
            tolerations:
              - {key: kubernetes.io/arch, operator: Equal, value: arm64, effect: NoSchedule}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 1000
        rayStartParams: {node-ip-address: $POD_IP}
        template:
          metadata: *worker-metadata
          spec:
            securityContext: *unprivileged
            nodeSelector: *amd64
            affinity:
              podAntiAffinity: *one-per-node
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                # Built with the gpu extra, as the Dockerfile's top shows.
                image: kernelfleet:0.2.0-gpu
                env: *worker-env
                resources:
                  limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *unprivileged
      nodeSelector: *amd64
      containers:
        - {name: ray-job-submitter, image: *image}
