apiVersion: v2
name: sillage
description: A change-stream broker, as a Raft cluster with TLS and logins
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
