// The connection and the login, from the variables of the command line.

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
)

// One change can be far larger than gRPC's usual 4 MiB.
const receiveBytes = 144 << 20

func setting(name, otherwise string) string {
	if value := os.Getenv("SILLAGE_" + name); value != "" {
		return value
	}
	return otherwise
}

// connect takes the first endpoint, as any node takes any call.
func connect() (*grpc.ClientConn, error) {
	endpoint, _, _ := strings.Cut(setting("ENDPOINTS", "127.0.0.1:7400"), ",")
	security := grpc.WithInsecure()
	if strings.HasPrefix(endpoint, "https://") || setting("TLS_CA", "") != "" {
		config, err := tlsConfig()
		if err != nil {
			return nil, err
		}
		security = grpc.WithTransportCredentials(credentials.NewTLS(config))
	}
	address := strings.TrimPrefix(strings.TrimPrefix(endpoint, "https://"), "http://")
	limit := grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(receiveBytes))
	return grpc.Dial(address, security, limit)
}

func tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if path := setting("TLS_CA", ""); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%w; check SILLAGE_TLS_CA", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate; check SILLAGE_TLS_CA", path)
		}
	}
	if path := setting("TLS_CERT", ""); path != "" {
		pair, err := tls.LoadX509KeyPair(path, setting("TLS_KEY", ""))
		if err != nil {
			return nil, fmt.Errorf("%w; check SILLAGE_TLS_CERT and SILLAGE_TLS_KEY", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func withLogin(ctx context.Context) context.Context {
	if token := setting("TOKEN", ""); token != "" {
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	if password := setting("PASSWORD", ""); password != "" {
		pair := base64.StdEncoding.EncodeToString([]byte(setting("USER", "admin") + ":" + password))
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Basic "+pair)
	}
	return ctx
}
