apiVersion: v2
name: weir
description: An exact, fast rate-limit service for Envoy and Istio
type: application
version: 0.1.0
appVersion: 0.1.0
