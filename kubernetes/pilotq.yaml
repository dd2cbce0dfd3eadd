# pilotq's servers and scheduler in one namespace. First run ./configure; see docs/guides/lab-service.md.
# Replace the image `pilotq` with your own, in the settings and in the scheduler.
apiVersion: v1
kind: ConfigMap
metadata: {name: pilotq}
data:
  pilotq.toml: |
    [sites.pods]
    lrm = "kubernetes"
    image = "pilotq"
    volumes = { "/work" = "pilotq-work" }
    workdir = "/work/.pilotq"
    cores_per_node = 4
    memory_per_node = "8G"
    max_nodes = 16
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pilotq-work}
spec:
  accessModes: [ReadWriteMany] # The scheduler and all agents mount it.
  resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pilotq}
---
# This is all that a scheduler needs, wherever it runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pilotq}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]} # `check` tries a pod without starting it.
  - {apiGroups: [""], resources: [events, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pilotq}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pilotq}
subjects: [{kind: ServiceAccount, name: pilotq}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: pilotq-scheduler}
spec:
  selector: {matchLabels: {app: pilotq-scheduler}}
  template:
    metadata: {labels: {app: pilotq-scheduler}}
    spec:
      serviceAccountName: pilotq
      enableServiceLinks: false
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: scheduler
          image: pilotq
          command: [pilotq, scheduler]
          workingDir: /work
          env:
            - {name: HOME, value: /tmp}
            - {name: PILOTQ_HOME, value: /tmp/pilotq}
            - {name: PILOTQ_CONFIG, value: /etc/pilotq/pilotq.toml}
            - {name: PILOTQ_AMQP_URL, valueFrom: {secretKeyRef: {name: pilotq, key: amqp-url}}}
            - {name: PILOTQ_REDIS_URL, valueFrom: {secretKeyRef: {name: pilotq, key: redis-url}}}
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          readinessProbe:
            exec: {command: [python, /opt/health.py, scheduler]}
            periodSeconds: 15
            timeoutSeconds: 10
          volumeMounts:
            - {name: settings, mountPath: /etc/pilotq}
            - {name: work, mountPath: /work}
      volumes:
        - {name: settings, configMap: {name: pilotq}}
        - {name: work, persistentVolumeClaim: {claimName: pilotq-work}}
---
apiVersion: v1
kind: Service
metadata: {name: pilotq-rabbitmq}
spec:
  selector: {app: pilotq-rabbitmq}
  ports: [{port: 5672}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pilotq-rabbitmq}
spec:
  serviceName: pilotq-rabbitmq
  selector: {matchLabels: {app: pilotq-rabbitmq}}
  template:
    metadata: {labels: {app: pilotq-rabbitmq}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: rabbitmq
          image: rabbitmq:4.2
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          readinessProbe: {tcpSocket: {port: 5672}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: secret, mountPath: /etc/rabbitmq/conf.d/20-pilotq.conf, subPath: rabbitmq.conf}
      volumes: [{name: secret, secret: {secretName: pilotq}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: pilotq-redis}
spec:
  selector: {app: pilotq-redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pilotq-redis}
spec:
  serviceName: pilotq-redis
  selector: {matchLabels: {app: pilotq-redis}}
  template:
    metadata: {labels: {app: pilotq-redis}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: redis
          image: redis:8
          args: [redis-server, /etc/redis.conf]
          env: [{name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: pilotq, key: redis-password}}}]
          resources: {requests: {cpu: 500m, memory: 2Gi}}
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -qx PONG]}
          volumeMounts:
            - {name: data, mountPath: /data} # This has the state of all jobs, and is what to back up.
            - {name: secret, mountPath: /etc/redis.conf, subPath: redis.conf}
      volumes: [{name: secret, secret: {secretName: pilotq}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
