name: shipping-reports
team: shipping
image: example/shipping-reports:2.4.5
replicas: 5
http:
  port: 8080
  timeout: 60
  retries: 4
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [email-worker, media-events]
