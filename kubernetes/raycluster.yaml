# A small head, and GPU workers that scale with the sweep, for KubeRay 1.5.1 or later. See docs/kubernetes.md.
# Build the Dockerfile beside this file and put its tag below. Then: kubectl apply --filename kubernetes/raycluster.yaml
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: dyssweep
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}  # KubeRay stores the token in a Secret that has the cluster's name
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}

  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # no trial runs here
    template:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec:
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        containers:
          - name: ray-head
            image: &image registry.example.com/dyssweep-node:1
            resources:
              requests: {cpu: "2", memory: 12Gi}
              limits: {memory: 12Gi}
            volumeMounts:
              - {name: data, mountPath: /home/ubuntu/.dyssweep, subPath: dyssweep}
        initContainers:
          # dyssweep restricts the directory to its owner, and a volume's root belongs to root.
          - name: create-data-directory
            image: *image
            command: [mkdir, -p, /data/dyssweep]
            resources:
              requests: {cpu: 100m, memory: 64Mi}
              limits: {memory: 64Mi}
            volumeMounts:
              - {name: data, mountPath: /data}
        volumes:
          - name: data
            persistentVolumeClaim: {claimName: dyssweep-head}

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
---
# Uploaded audio and unfetched results, which outlive the head's pod.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dyssweep-head
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
