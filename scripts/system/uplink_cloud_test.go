//go:build system

package system

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// awsPolicy returns a broker that fails the test for anything that the manual's policy does not allow.
func awsPolicy(t *testing.T, heading string) *mock.Broker {
	policy := rig.Decode[struct {
		Statement []struct{ Action, Resource []string }
	}](t, []byte(uplinkExample(t, "cloud.md", heading, "json")))
	allow := func(action, resource string) {
		for _, s := range policy.Statement {
			matches := func(pattern string) bool {
				return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString("arn:aws:iot:eu-west-1:123456789012:" + resource)
			}
			if slices.Contains(s.Action, "iot:"+action) && slices.ContainsFunc(s.Resource, matches) {
				return
			}
		}
		t.Errorf("the policy does not allow %s on %s", action, resource)
	}
	return mock.Start(t, mock.Script{
		Connect: func(c *mock.Conn) mock.Answer {
			allow("Connect", "client/"+c.ClientID)
			return mock.Accept
		},
		Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
			allow("Publish", "topic/"+m.Topic)
			if m.Retain {
				allow("RetainPublish", "topic/"+m.Topic)
			}
			return mock.Accept
		},
		Subscribe: func(_ *mock.Conn, filter string) mock.Answer {
			allow("Subscribe", "topicfilter/"+filter)
			allow("Receive", "topic/"+strings.NewReplacer("+", "x", "#", "x").Replace(filter))
			return mock.Accept
		},
	})
}

func TestTheManualsAWSPoliciesAllowAllThatIsNeeded(t *testing.T) {
	t.Parallel()
	broker := awsPolicy(t, "AWS IoT Core")
	g := rig.StartGateway(t, rig.GatewayOptions{ID: "gw-01", Upstream: []string{"mqtt://" + broker.Address}, UpstreamConfig: "profile = 'aws-iot-core'"})
	rig.Check(t, g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "d"}).Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic("d"), QoS: 1, Payload: []byte("1"), Retain: true}))
	for _, topic := range []string{report.StatusTopic("gw-01"), report.DeviceTopic("gw-01", "d"), mqtt.HeartbeatTopic("d")} {
		rig.Eventually(t, topic, func() bool {
			return slices.ContainsFunc(broker.Log().Publishes, func(p mock.Publish) bool { return p.Topic == topic && p.Retain })
		})
	}
	g.Run("check", "--upstream")

	broker = awsPolicy(t, "The monitor on AWS")
	rig.Start(t, rig.Cmd{Args: []string{rig.Binary(t), "monitor", "--url", "mqtt://" + broker.Address, "-i", "monitor", "--unpack", "--state", rig.TempDir(t) + "/state.db"}})
	rig.Eventually(t, "its connections", func() bool { return len(broker.Log().Conns) >= 3 && len(broker.Log().Subscribed) >= 4 })
}
