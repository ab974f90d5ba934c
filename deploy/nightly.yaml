# Starts rayjob.yaml every night, in place of the night before's. It reads that file from a ConfigMap:
#
#   kubectl create configmap kernelfleet-rayjob --from-file=deploy/rayjob.yaml
#   kubectl apply -f deploy/nightly.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kernelfleet-nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kernelfleet-nightly
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, delete, get, list, update, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kernelfleet-nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kernelfleet-nightly}
subjects:
  - {kind: ServiceAccount, name: kernelfleet-nightly}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kernelfleet-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          serviceAccountName: kernelfleet-nightly
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: start
              image: rancher/kubectl:v1.33.0
              args: [replace, --force, --filename, /job/rayjob.yaml]
              volumeMounts:
                - {name: job, mountPath: /job, readOnly: true}
          volumes:
            - name: job
              configMap: {name: kernelfleet-rayjob}
