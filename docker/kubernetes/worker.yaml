apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolq
  namespace: toolq
spec:
  # No `replicas`, so that applying this again does not undo any scaling.
  selector:
    matchLabels:
      app.kubernetes.io/name: toolq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: toolq
    spec:
      serviceAccountName: toolq
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90 # drain_seconds, and time to store results and remove pods
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: toolq
          image: toolq:latest
          imagePullPolicy: IfNotPresent
          args: [serve, -c, /etc/toolq/toolq.json]
          envFrom:
            - secretRef: {name: toolq}
          ports:
            - {name: http, containerPort: 9000}
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 2Gi} # room for `concurrency` calls with the largest envelopes and results
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/toolq, readOnly: true}
            - {name: scratch, mountPath: /var/tmp} # for `toolq submit`
      volumes:
        - name: config
          configMap: {name: toolq}
        - name: scratch
          emptyDir: {}
