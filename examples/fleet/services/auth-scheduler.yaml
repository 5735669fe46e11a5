name: auth-scheduler
team: auth
image: example/auth-scheduler:1.1.4
replicas: 8
http:
  port: 8443
  timeout: 0.5
  retries: 3
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-reports, cart-events]
