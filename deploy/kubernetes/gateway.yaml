apiVersion: apps/v1
kind: Deployment
metadata:
  name: roomgate
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: roomgate
          image: roomgate
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          envFrom:
            - secretRef: {name: roomgate}
          volumeMounts:
            - {name: config, mountPath: /etc/roomgate, readOnly: true}
          # Migrations run before the port accepts requests.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
          lifecycle:
            # Teams doesn't redeliver, so keep serving until the Service has dropped this pod.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: roomgate}
---
apiVersion: v1
kind: Service
metadata:
  name: roomgate
spec:
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: roomgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: roomgate}
