# Two gateways on one PostgreSQL, behind a proxy. See docs/operations.md.
name: roomgate

x-gateway: &gateway
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  env_file: .env
  volumes:
    # Mount the directory, not the file: an editor that replaces the file would leave the old one mounted.
    - ./config:/etc/roomgate:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres: {condition: service_healthy}

services:
  gateway-1: *gateway
  gateway-2: *gateway

  proxy:
    image: caddy:2
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro"]
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: roomgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, roomgate]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
