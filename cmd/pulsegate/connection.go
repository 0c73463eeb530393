package main

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/certs"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// brokerFlags are how pub, sub and monitor prove who they are. The names are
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

// sessionFlags are what pub and sub have in common.
type sessionFlags struct {
	Host string `short:"h" xor:"host" placeholder:"HOST" help:"The broker (default localhost)."`
	Port uint16 `short:"p" xor:"port" placeholder:"PORT" help:"Its port: by default 1883, or 8883 with a key or certificate."`
	URL  string `short:"L" xor:"host,port" placeholder:"URL" help:"mqtt[s]://[user:password@]host[:port][/topic], or a ws[s]:// URL."`
	QoS  byte   `short:"q" name:"qos" enum:"0,1,2" default:"0" help:"0, 1 or 2."`

	Keep          bool    `short:"c" name:"disable-clean-session" help:"Resume the session and keep it afterwards. Needs -i."`
	SessionExpiry *uint32 `short:"x" name:"session-expiry" placeholder:"SECONDS" help:"How long MQTT 5 keeps the session (default with -c: for ever)."`
	brokerFlags

	WillTopic   string   `group:"Will" placeholder:"TOPIC" help:"Where the broker publishes if this client vanishes."`
	WillPayload verbatim `group:"Will" placeholder:"TEXT" help:"What it publishes."`
	WillQoS     byte     `group:"Will" name:"will-qos" enum:"0,1,2" default:"0" help:"At which QoS."`
	WillRetain  bool     `group:"Will" help:"Retained."`
}

// verbatim is an argument's own bytes. kong mends those of a string into UTF-8.
type verbatim struct {
	bytes []byte
	given bool
}

func (v *verbatim) Decode(line *kong.DecodeContext) error {
	token, err := line.Scan.PopValue("text")
	*v = verbatim{[]byte(token.String()), true}
	return err
}

// session returns how to connect, and the topic that the URL names, if any.
func (f *sessionFlags) session() (o client.Options, urlTopic string, err error) {
	broker, urlTopic, err := f.broker()
	if err != nil {
		return o, "", err
	}
	o, err = f.options(broker)
	if err != nil {
		return o, "", err
	}
	o.Clean = !f.Keep
	if f.Keep {
		o.SessionExpiry = math.MaxUint32 * time.Second // which MQTT 5 takes for ever
	}
	if f.SessionExpiry != nil {
		o.SessionExpiry = time.Duration(*f.SessionExpiry) * time.Second
	}
	if f.Keep && f.ID == "" {
		return o, "", errors.New("-c needs a client id to find the session by; give -i")
	}
	o.ClientID = cmp.Or(f.ID, "pg"+rand.Text()[:16])
	if f.WillTopic != "" || f.WillPayload.given || f.WillRetain {
		if err := topic.CheckName(f.WillTopic); err != nil {
			return o, "", fmt.Errorf("--will-topic: %w", err)
		}
		o.Will = &message.Message{Topic: f.WillTopic, Payload: f.WillPayload.bytes, QoS: f.WillQoS, Retain: f.WillRetain}
	}
	return o, urlTopic, nil
}

func (f *sessionFlags) broker() (broker transport.URL, urlTopic string, err error) {
	address := f.URL
	if address == "" {
		scheme, port := "mqtt://", cmp.Or(f.Port, 1883)
		if f.usesPSK() || f.usesCertificates() || f.Port == 8883 {
			scheme, port = "mqtts://", cmp.Or(f.Port, 8883)
		}
		if strings.Contains(f.Host, "/") {
			return broker, "", errors.New("-h takes a host name; give a URL with -L")
		}
		host := net.JoinHostPort(cmp.Or(strings.Trim(f.Host, "[]"), "localhost"), strconv.Itoa(int(port)))
		address = scheme + strings.TrimPrefix((&url.URL{Host: host}).String(), "//")
	} else if scheme, rest, ok := strings.Cut(address, "://"); ok && strings.HasPrefix(scheme, "mqtt") {
		rest, urlTopic, _ = strings.Cut(rest, "/") // taken as it stands, for it may hold # and +
		if strings.Contains(rest, ":") && !strings.Contains(rest, "@") && strings.Contains(urlTopic, "@") {
			return broker, "", errors.New("it is not clear where the URL's host begins; in a password write / as %2F, and give a topic that has an @ with -t")
		}
		address = scheme + "://" + rest
	}
	broker, err = transport.ParseURL(address)
	return broker, urlTopic, err
}

// mosquittoStyle makes -h the host and lets a value start with a hyphen, as a
// reading of -5 does, for the two commands that follow Mosquitto's clients.
func mosquittoStyle(args []string) kong.Option {
	return kong.OptionFunc(func(parser *kong.Kong) error {
		if len(args) == 0 || args[0] != "pub" && args[0] != "sub" {
			return nil
		}
		return errors.Join(kong.WithHyphenPrefixedParameters(true).Apply(parser), kong.PostBuild(func(built *kong.Kong) error {
			built.Model.HelpFlag.Short = 0
			return nil
		}).Apply(parser))
	})
}
