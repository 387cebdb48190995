# From the repository's root: docker build -f deploy/Dockerfile -t roomgate .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /out/usr/bin/roomgate ./cmd/roomgate \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /out/tmp \
 && install -d -o 65532 -g 65532 /out/data

FROM scratch
COPY --from=build /out /
USER 65532:65532
ENV ROOMGATE_CONFIG=/etc/roomgate/roomgate.yaml
EXPOSE 8080
ENTRYPOINT ["/usr/bin/roomgate"]
CMD ["serve"]
