# UNTESTED: no cluster has run this.
#
# Three nodes of `weir serve` on Kafka. Set the image and the brokers below, and then:
#
#   kubectl create secret generic weir --from-literal=admin-token="$(openssl rand -hex 32)"
#   kubectl apply --filename deploy/kubernetes.yaml
#
# The API is plain http, tokens and all. For https, see docs/installing.md.

# For clients: any node answers for all.
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector:
    app.kubernetes.io/name: weir
  ports:
    - name: api
      port: 7700
      targetPort: api
---
# Gives each node the name that it advertises to the others.
apiVersion: v1
kind: Service
metadata:
  name: weir-nodes
spec:
  clusterIP: None
  # A node that is not ready may still hold tasks.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weir
  ports:
    - name: api
      port: 7700
      targetPort: api
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
spec:
  serviceName: weir-nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: weir
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weir
    spec:
      automountServiceAccountToken: false
      # Or the Service above would add variables that begin with WEIR_.
      enableServiceLinks: false
      # SIGTERM commits every application.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: weir
          image: registry.example.com/weir:0.1.0
          args:
            - serve
            - --brokers=kafka:9092
            - --listen=0.0.0.0:7700
            - --advertise=http://$(POD_NAME).weir-nodes.$(POD_NAMESPACE).svc:7700
            - --data-dir=/var/lib/weir/weir-data
            - --workers=2
            - --memory=512MiB
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: WEIR_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: weir
                  key: admin-token
          ports:
            - name: api
              containerPort: 7700
          # A node answers once it has read the control topic.
          startupProbe:
            httpGet:
              path: /healthz
              port: api
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: api
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
            timeoutSeconds: 5
          # See "Sizing" in docs/hosting.md.
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/weir
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
