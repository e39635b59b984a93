apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: metroline
spec:
  # No `replicas`, or each apply would undo the scaling.
  serviceName: metroline-workers
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: metroline}
  template:
    metadata:
      labels: {app: metroline}
    spec:
      terminationGracePeriodSeconds: 30  # At least drain-timeout (10s) and 5 s more.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: metroline}
      containers:
        - name: worker
          image: orders:1  # Your project's image.
          env:
            - {name: KAFKA, value: "kafka:9092"}
            - {name: COLLECTOR, value: "http://collector:4318"}
            - {name: WEB_BIND, value: 0.0.0.0}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: WEB_URL, value: "http://$(POD).metroline-workers:6066"}
          ports:
            - {name: web, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 60
          # It passes while Kafka or a service is away, as a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A rollout goes on only once this worker has its tables back.
          readinessProbe:
            httpGet: {path: "/readyz?allow=waiting-flows", port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: flows, mountPath: /project/flows, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: flows  # The workers reload when it changes.
          configMap: {name: metroline-flows}
        - name: secrets
          secret: {secretName: metroline}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metroline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # Or an outage of Kafka would stop each node's drain.
  selector:
    matchLabels: {app: metroline}
---
# Gives each worker the name by which the others ask it.
apiVersion: v1
kind: Service
metadata:
  name: metroline-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: metroline}
  ports:
    - {name: web, port: 6066, targetPort: web}
---
# The console and the API. They are needed most when no worker is ready.
apiVersion: v1
kind: Service
metadata:
  name: metroline
spec:
  publishNotReadyAddresses: true
  selector: {app: metroline}
  ports:
    - {name: web, port: 6066, targetPort: web}
