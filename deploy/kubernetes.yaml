# UNTESTED: no cluster has run this.
#
# Three nodes of `weir serve` on Kafka. Set the image and the brokers below, and then:
#
#   kubectl create secret generic weir --from-literal=admin-token="$(openssl rand -hex 32)"
#   kubectl create secret generic weir-tls --from-file=tls.crt --from-file=tls.key --from-file=ca.crt
#   kubectl apply --filename deploy/kubernetes.yaml
#
# The certificate must cover the Service and *.weir-nodes.NAMESPACE.svc.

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
            - --advertise=https://$(POD_NAME).weir-nodes.$(POD_NAMESPACE).svc:7700
            - --tls-cert=/etc/weir/tls/tls.crt
            - --tls-key=/etc/weir/tls/tls.key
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
            - name: WEIR_CA
              value: /etc/weir/tls/ca.crt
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
              scheme: HTTPS
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: api
              scheme: HTTPS
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
              scheme: HTTPS
            timeoutSeconds: 5
          # Compiling one component may take 6 GiB beside the node's own. See "Sizing" in docs/hosting.md.
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              memory: 10Gi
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
            - name: tls
              mountPath: /etc/weir/tls
              readOnly: true
      volumes:
        - name: tmp
          emptyDir: {}
        - name: tls
          secret:
            secretName: weir-tls
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
