# A pod that calls the Service over TLS. `run` fills in the words between @ signs.
apiVersion: v1
kind: Pod
metadata:
  name: "@NAME@"
  labels: {workload: "@NAME@"}
spec:
  restartPolicy: Never
  enableServiceLinks: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: client
      image: "@IMAGE@"
      imagePullPolicy: IfNotPresent
      # The log is the record, so only stdout goes there.
      command: [sh, -c, "exec @COMMAND@ 2> /dev/termination-log"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      env:
        - {name: SILLAGE_ENDPOINTS, value: "sillage:7400"}
        - {name: SILLAGE_TLS_CA, value: /ca/ca.crt}
        - name: SILLAGE_PASSWORD
          valueFrom: {secretKeyRef: {name: sillage-admin, key: password}}
      volumeMounts:
        - {name: ca, mountPath: /ca}
        - {name: writer, mountPath: /writer}
  volumes:
    - name: ca
      secret: {secretName: sillage-tls, items: [{key: ca.crt, path: ca.crt}]}
    - name: writer
      configMap: {name: writer}
