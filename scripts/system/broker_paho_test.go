//go:build system

package system

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func brokerReceive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(rig.Patience):
		t.Fatal("nothing arrived")
	}
	return value
}

func brokerAwait(t *testing.T, token paho3.Token) {
	t.Helper()
	brokerReceive(t, token.Done())
	rig.Check(t, token.Error())
}

func brokerPaho3(t *testing.T, options *paho3.ClientOptions) paho3.Client {
	client := paho3.NewClient(options.SetAutoReconnect(false))
	brokerAwait(t, client.Connect())
	t.Cleanup(func() { client.Disconnect(0) })
	return client
}

func TestBrokerServesPahoAcrossKill(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{})
	for _, version := range []uint{3, 4} {
		arrived, topic := make(chan string, 300), fmt.Sprint("v", version)
		options := func(id string) *paho3.ClientOptions {
			return paho3.NewClientOptions().AddBroker(g.Open.URL()).SetProtocolVersion(version).SetClientID(id + topic).SetCleanSession(false).
				SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) { arrived <- fmt.Sprint(string(m.Payload()), "/", m.Qos()) })
		}
		reader := brokerPaho3(t, options("reader"))
		brokerAwait(t, reader.Subscribe(topic, 2, nil))
		reader.Disconnect(1000)
		writer := brokerPaho3(t, options("writer"))
		var tokens []paho3.Token
		for i := range cap(arrived) {
			tokens = append(tokens, writer.Publish(topic, byte(1+i%2), false, fmt.Sprint(i)))
		}
		for _, token := range tokens {
			brokerAwait(t, token)
		}
		g.Kill()
		g.Start()
		brokerPaho3(t, options("reader"))
		for i := range cap(arrived) {
			brokerExpectText(t, brokerReceive(t, arrived), fmt.Sprint(i, "/", 1+i%2))
		}
	}
}

func TestBrokerServesPaho5(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}})
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	arrived, farewells := make(chan *paho.Publish, 100), make(chan byte, 1)
	connect := func() *paho.Client {
		conn, err := g.As("plc").Dial()
		rig.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		client := paho.NewClient(paho.ClientConfig{
			Conn:               packets.NewThreadSafeConn(conn),
			OnServerDisconnect: func(d *paho.Disconnect) { farewells <- d.ReasonCode },
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){
				func(r paho.PublishReceived) (bool, error) { arrived <- r.Packet; return true, nil },
			},
		})
		_, err = client.Connect(ctx, &paho.Connect{
			ClientID: "c", KeepAlive: 60, Properties: &paho.ConnectProperties{ReceiveMaximum: new(uint16(2)), TopicAliasMaximum: new(uint16(1))},
		})
		rig.Check(t, err)
		return client
	}
	client := connect()
	suback, _ := client.Subscribe(ctx, &paho.Subscribe{
		Properties: &paho.SubscribeProperties{SubscriptionIdentifier: new(9)},
		Subscriptions: []paho.SubscribeOptions{
			{Topic: "gate/plc/echo", QoS: 2, RetainAsPublished: true}, {Topic: "gate/plc/quiet", QoS: 1, NoLocal: true}, {Topic: "#"},
		},
	})
	brokerExpectText(t, fmt.Sprintf("%x", suback.Reasons), "020187")
	for i := range 30 {
		for _, topic := range []string{"gate/plc/quiet", "gate/plc/echo"} {
			_, err := client.Publish(ctx, &paho.Publish{
				Topic: topic, QoS: byte(i % 3), Retain: true, Payload: fmt.Append(nil, i),
				Properties: &paho.PublishProperties{User: paho.UserProperties{{Key: "k", Value: "v"}}},
			})
			rig.Check(t, err)
		}
		m := brokerReceive(t, arrived)
		p := m.Properties
		brokerExpectText(t, fmt.Sprintln(string(m.Payload), m.QoS, m.Retain, m.Topic, *p.TopicAlias, *p.SubscriptionIdentifier, p.User.Get("k")),
			fmt.Sprintln(i, i%3, true, "gate/plc/echo", 1, 9, "v"))
	}
	connect()
	if reason := brokerReceive(t, farewells); reason != packets.DisconnectSessionTakenOver {
		t.Errorf("the old connection was closed with reason %#x", reason)
	}
}
