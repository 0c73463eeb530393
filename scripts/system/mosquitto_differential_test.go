//go:build system

package system

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

var mosquittoSeeds = flag.Int("mosquitto.seeds", 16, "how many random sites to migrate")

// A random site meets the same clients under Mosquitto and after its migration.
// Who gets in, who hears what, and what goes up and comes down must agree. The
// clients keep clear only of the differences that docs/mosquitto.md lists.
func TestMigratedSiteBehavesAsMosquitto(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*mosquittoSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			site := newRandomSite(t, seed)
			before := site.play(func() func() {
				old := site.startMosquitto(site.program)
				return old.Kill
			})
			gateway, notes := site.migrate()
			after := site.play(func() func() {
				gateway.Start()
				return gateway.Stop
			})
			either := maps.Clone(before)
			maps.Copy(either, after)
			for _, fact := range slices.Sorted(maps.Keys(either)) {
				// Mosquitto sends a copy for each route that matches. More than one of ours is an echo.
				if min(before[fact], 1) != after[fact] {
					t.Errorf("%s: %d times under Mosquitto, %d after the migration", fact, before[fact], after[fact])
				}
			}
			t.Logf("%d facts", len(before))
			if t.Failed() {
				t.Log(site.files, notes)
			}
		})
	}
}

// randomSite is a config, and what its clients do.
type randomSite struct {
	*mosquittoSite
	*rand.Rand
	program      string
	files        string // all of them, for a failure
	cloud        *rig.Mosquitto
	observerPort sitePort
	ports        []sitePort
	clients      []randomClient
	cloudBefore  []mqtt.Message // retained there before the site starts
	cloudSends   []mqtt.Message
}

type randomClient struct {
	port     sitePort
	identity string
	options  mqtt.Options
	filters  []string
	sends    []mqtt.Message
}

var (
	siteUsers      = []string{"ann", "bob", "hall/lamp", "eve"}
	siteIdentities = []string{"ann", "pump", "hall/lamp"}
	siteClientIDs  = []string{"c1", "c2", "hall/c3", "c+4", "c5", "c6", "c7", "c8", "c9", "c10", "c11", "c12", "c13", "c14"}
)

func oneOf[T any](s *randomSite, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *randomSite) sometimes(text string) string { return oneOf(s, text, "") }

// topic returns one to three levels, mostly of few words, so that they often meet.
func (s *randomSite) topic(rare ...string) string {
	levels := make([]string, 1+s.IntN(3))
	for i := range levels {
		levels[i] = oneOf(s, "a", "b")
		if len(rare) > 0 && s.IntN(3) == 0 {
			levels[i] = oneOf(s, rare...)
		}
	}
	return strings.Join(levels, "/")
}

func (s *randomSite) filter(rare ...string) string {
	if s.IntN(8) == 0 {
		return "#"
	}
	return s.topic(append(rare, "+")...) + s.sometimes("/#")
}

func (s *randomSite) keep(name, text string) string {
	s.write(name, text)
	s.files += fmt.Sprintf("\n--- %s\n%s", name, text)
	return name
}

func newRandomSite(t *testing.T, seed uint64) *randomSite {
	s := &randomSite{mosquittoSite: newMosquittoSite(t), Rand: rand.New(rand.NewPCG(seed, 0)), program: rig.Mosquitto20}
	kinds := []sitePort{{}, {}, {psk: true}, {tls: true}}
	if seed%2 == 0 {
		s.program, kinds = rig.MosquittoDebian, append(kinds, sitePort{websocket: true}) // the other is built without
	}
	s.cloud = rig.NewMosquitto(t, rig.MosquittoOptions{})
	s.write("psk", rig.KeyFile(append(siteIdentities, "observer")...))

	perListener := s.IntN(2) == 0
	text := fmt.Sprintf("per_listener_settings %v\n", perListener)
	if !perListener {
		text += s.security("all")
	}
	s.observerPort = sitePort{Port: rig.FreePort(t), psk: true}
	text += s.observerPort.lines() + "use_identity_as_username true\n"
	if perListener {
		text += "psk_file psk\n"
	}
	for i := range 2 + s.IntN(3) {
		port := oneOf(s, kinds...)
		port.Port = rig.FreePort(t)
		s.ports = append(s.ports, port)
		lines := port.lines()
		if port.tls {
			lines += "cafile ca.crt\n" + oneOf(s, "", "require_certificate true\n", "require_certificate true\n")
		}
		if port.tls || port.psk {
			lines += s.sometimes("use_identity_as_username true\n")
		}
		if perListener {
			lines += s.security(fmt.Sprint(i))
		}
		if s.IntN(3) == 0 {
			s.keep(fmt.Sprintf("conf.d/%d.conf", i), lines)
		} else {
			text += lines
		}
	}
	s.keep("conf.d/bridge.conf", s.bridge())
	s.writeConfig(text + "include_dir conf.d\n")
	s.files += "\n--- mosquitto.conf\n" + text
	s.script()
	return s
}

func (s *randomSite) security(name string) string {
	text := "psk_file psk\n" + oneOf(s, "", "allow_anonymous false\n", "allow_anonymous true\n", "allow_anonymous true\n")
	if s.IntN(4) > 0 {
		s.writeUsers("passwd-"+name, siteUsers[s.IntN(2):3]...)
		text += "password_file passwd-" + name + "\n"
	}
	if s.IntN(5) > 0 {
		text += "acl_file " + s.keep("acl-"+name, s.acl()) + "\n"
	}
	return text
}

func (s *randomSite) acl() (text string) {
	entries := func() {
		for range s.IntN(5) {
			access := oneOf(s, "", "read ", "write ", "readwrite ", "readwrite ", "deny ")
			if s.IntN(3) == 0 {
				text += "pattern " + access + s.filter("%u", "%c") + "\n"
			} else {
				text += "topic " + access + s.filter("ann") + "\n"
			}
		}
	}
	entries()
	for range 5 {
		text += "user " + oneOf(s, append(siteUsers, "pump")...) + "\n"
		entries()
	}
	return text + "user observer\ntopic #\n"
}

func (s *randomSite) bridge() string {
	text := "connection cloud\nbridge_attempt_unsubscribe false\naddress " + s.cloud.Port.Addr() + "\n" + s.sometimes("bridge_protocol_version mqttv50\n")
	for range 1 + s.IntN(4) {
		// A bare wildcard would take in the test's own topics, and the notifications.
		pattern := oneOf(s, "a/", "b/") + s.filter()
		prefixes := oneOf(s, "", "", ` "" site/`, ` a/ site/`, ` b/ ""`)
		text += "topic " + pattern + oneOf(s, " out", " in", " both") + " 1" + prefixes + "\n"
	}
	return text + s.sometimes("topic \"\" both 1 a/b site/one\n") + "topic sync/up out 1\ntopic sync/down/+ in 1\n"
}

func (s *randomSite) script() {
	serial := 0
	messages := func(n int, topic func() string) (all []mqtt.Message) {
		for range n {
			serial++
			all = append(all, mqtt.Message{Topic: topic(), Payload: fmt.Append(nil, serial), QoS: 1, Retain: s.IntN(4) == 0})
		}
		return all
	}
	for _, id := range siteClientIDs {
		c := randomClient{port: oneOf(s, s.ports...), options: mqtt.Options{ClientID: id, V5: s.IntN(2) == 0}}
		if c.port.psk || c.port.tls && s.IntN(5) > 0 {
			c.identity = oneOf(s, append(siteIdentities, "stranger")...)
		}
		if s.IntN(4) > 0 {
			c.options.Username = oneOf(s, siteUsers...)
			c.options.Password = oneOf(s, "", "wrong", "pw-"+c.options.Username, "pw-"+c.options.Username, "pw-"+c.options.Username, "pw-"+c.options.Username)
		}
		topic := func() string { return s.topic("ann", "pump", "hall/lamp", strings.ReplaceAll(id, "+", "")) }
		if s.IntN(3) == 0 {
			c.options.Will = &messages(1, topic)[0]
		}
		c.filters, c.sends = []string{s.filter(), s.filter()}, messages(12, topic)
		s.clients = append(s.clients, c)
		s.files += fmt.Sprintf("\n%s at %s: identity %q, user %q, password %q", id, c.port.Port, c.identity, c.options.Username, c.options.Password)
	}
	cloudTopic := func() string { return oneOf(s, "", "site/") + oneOf(s, "a/", "b/", "") + s.topic("one") }
	s.cloudBefore, s.cloudSends = messages(8, cloudTopic), messages(30, cloudTopic)
	for i := range s.cloudBefore {
		s.cloudBefore[i].Retain = true
	}
}

// play runs the script against the broker that start starts, and counts each thing that happened.
func (s *randomSite) play(start func() (stop func())) map[string]int {
	t, facts := s.t, map[string]int{}
	s.cloud.Start()
	defer s.cloud.Kill()
	sender := s.cloud.Endpoint().Connect(t, mqtt.Options{ClientID: "sender"})
	send := func(c *mqtt.Client, messages ...mqtt.Message) {
		for _, m := range messages {
			rig.Check(t, c.Publish(m))
		}
	}
	send(sender, append(s.cloudBefore, mqtt.Message{Topic: "sync/down/ready", Payload: []byte("1"), QoS: 1, Retain: true})...)
	above := s.cloud.Record("a/#", "b/#", "site/#", "sync/up")
	defer start()()
	observer := rig.Endpoint{Address: s.observerPort.Addr(), Identity: "observer"}
	rig.Record(t, observer, "sync/down/ready").Wait("#", 1)
	below, marker := rig.Record(t, observer, "#"), observer.Connect(t, mqtt.Options{ClientID: "marker"})

	connected := map[int]*mqtt.Client{}
	for i, c := range s.clients {
		client, err := s.connect(c.port, c.identity, c.options)
		if err != nil {
			continue
		}
		connected[i] = client
		facts[c.options.ClientID+" got in"]++
		for _, filter := range c.filters {
			rig.Check(t, client.Subscribe(filter, 0))
		}
	}
	order := slices.Sorted(maps.Keys(connected))
	for _, i := range order {
		for _, m := range s.clients[i].sends {
			if err := connected[i].Publish(m); err != nil {
				facts[fmt.Sprintf("%s was refused %s: %v", s.clients[i].options.ClientID, describeHeard(m), err)]++
			}
		}
	}
	for _, i := range order {
		if client := connected[i]; s.clients[i].options.Will != nil {
			rig.Check(t, client.Send(mqtt.Message{Topic: "+"})) // a fault, on which the broker hangs up
			rig.Check(t, client.Flush())
			_, _ = io.Copy(io.Discard, client.Conn)
			delete(connected, i)
		}
	}
	send(marker, mqtt.Message{Topic: "sync/up", Payload: []byte("1"), QoS: 1})
	above.Wait("sync/up", 1)
	send(sender, append(s.cloudSends, mqtt.Message{Topic: "sync/down/done", QoS: 1})...)
	below.Wait("sync/down/done", 1)
	send(marker, mqtt.Message{Topic: "sync/up", Payload: []byte("2"), QoS: 1}) // behind any echo
	above.Wait("sync/up", 2)
	below.Wait("sync/up", 2)

	for i, client := range connected {
		rig.Check(t, client.Subscribe("#", 0))
		for _, heard := range heardSoFar(t, client) {
			facts[s.clients[i].options.ClientID+" heard "+heard] = 1
		}
	}
	for where, recorder := range map[string]*rig.Recorder{"the cloud": above, "the site": below} {
		for _, m := range recorder.Messages("#") {
			if !strings.HasPrefix(m.Topic, "pulsegate/") {
				facts[where+" had "+describeHeard(m.Message)]++
			}
		}
	}
	return facts
}
