package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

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
