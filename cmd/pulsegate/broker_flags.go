package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/certs"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// brokerFlags are how a command logs in to a broker. The names are
// those of Mosquitto's clients.
type brokerFlags struct {
	ID        string `short:"i" aliases:"client-id" placeholder:"ID" help:"The client id."`
	Protocol  string `short:"V" name:"protocol-version" aliases:"protocol" default:"auto" placeholder:"VERSION" help:"MQTT 5, 311 or 31. By default 5, or 311 if the broker lacks it."`
	Keepalive uint16 `short:"k" default:"60" placeholder:"SECONDS" help:"The keepalive (default 60)."`

	Username     string `short:"u" group:"Security" placeholder:"NAME" help:"The user name."`
	Password     string `short:"P" group:"Security" aliases:"pw" xor:"password" placeholder:"TEXT" help:"The password. Other users can see it in ps."`
	PasswordFile string `group:"Security" xor:"password" placeholder:"FILE" help:"A file that holds the password."`
	PSK          string `group:"Security" xor:"psk" placeholder:"HEX" help:"The pre-shared key. Other users can see it in ps."`
	PSKFile      string `group:"Security" xor:"psk" placeholder:"FILE" help:"A file that holds the key, alone or in lines of identity:hex."`
	PSKIdentity  string `group:"Security" placeholder:"NAME" help:"Whose key it is."`
	CAFile       string `group:"Security" name:"cafile" aliases:"capath" placeholder:"FILE" help:"Trust the certificate authorities in this file or folder, in place of the system's."`
	Cert         string `group:"Security" and:"cert" placeholder:"FILE" help:"A client certificate."`
	Key          string `group:"Security" and:"cert" placeholder:"FILE" help:"Its private key."`
	ServerName   string `group:"Security" placeholder:"NAME" help:"The name on the broker's certificate, if that is not the host's."`
	ALPN         string `group:"Security" name:"tls-alpn" placeholder:"NAME" help:"The protocol to ask for in TLS."`
	Proxy        string `group:"Security" placeholder:"URL" help:"An HTTP proxy."`
}

var protocols = map[string]link.Version{"auto": 0, "5": link.V5, "311": link.V311, "31": link.V31}

func (f *brokerFlags) usesPSK() bool { return f.PSK+f.PSKFile+f.PSKIdentity != "" }

func (f *brokerFlags) usesCertificates() bool { return f.CAFile+f.Cert+f.ServerName+f.ALPN != "" }

func (f *brokerFlags) options(broker transport.URL) (o client.Options, err error) {
	protocol, ok := protocols[strings.ReplaceAll(strings.TrimPrefix(f.Protocol, "mqttv"), ".", "")]
	switch {
	case !ok:
		return o, fmt.Errorf("-V must be 5, 311 or 31, not %q", f.Protocol)
	case f.usesPSK() && f.usesCertificates():
		return o, errors.New("a pre-shared key does not go with --cafile, --cert, --server-name or --tls-alpn")
	case (f.usesPSK() || f.usesCertificates()) && !broker.Secure():
		return o, fmt.Errorf("%s is not encrypted, so the key or certificate would go unused; write mqtts:// or wss://", broker)
	}
	o = client.Options{URL: broker, Options: link.Options{
		Version: protocol, ClientID: f.ID, KeepAlive: time.Duration(f.Keepalive) * time.Second,
		Username: cmp.Or(f.Username, broker.Username), Password: cmp.Or(f.Password, broker.Password),
	}}
	if f.PasswordFile != "" {
		o.Password, err = textfile.Secret(f.PasswordFile)
		if err != nil {
			return o, fmt.Errorf("--password-file: %w", err)
		}
	}
	if o.Password != "" && o.Username == "" && broker.Password == "" {
		return o, errors.New("a password needs a user name; give -u")
	}
	if f.Proxy != "" {
		o.Proxy, err = transport.ParseProxy(f.Proxy)
		if err != nil {
			return o, fmt.Errorf("--proxy: %w", err)
		}
	}
	if f.usesPSK() {
		o.Identity, o.PSK, err = f.presharedKey()
	} else {
		o.TLS, err = f.certificates()
	}
	return o, err
}

func (f *brokerFlags) presharedKey() (identity string, key []byte, err error) {
	switch identity = f.PSKIdentity; {
	case f.PSKFile != "":
		identity, key, err = keys.ReadOne(f.PSKFile, identity)
	case f.PSK != "":
		key, err = keys.ParseHex(f.PSK)
	default:
		err = errors.New("--psk-identity needs its key; give --psk or --psk-file")
	}
	if err == nil && identity == "" {
		err = errors.New("a pre-shared key needs its identity; give --psk-identity")
	}
	return identity, key, err
}

func (f *brokerFlags) certificates() (*tls.Config, error) {
	config := &tls.Config{ServerName: f.ServerName, NextProtos: strings.Fields(f.ALPN)}
	if f.CAFile != "" {
		authorities, err := certs.ReadAuthorities(f.CAFile, certs.ForServers)
		if err != nil {
			return nil, fmt.Errorf("--cafile: %w", err)
		}
		config.RootCAs = certs.Pool(authorities)
	}
	if f.Cert != "" {
		certificate, err := loadKeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, certErr := textfile.Read(certFile)
	key, keyErr := textfile.Read(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return transport.KeyPair([]byte(certificate), []byte(key))
}
