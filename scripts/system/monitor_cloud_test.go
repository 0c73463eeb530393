//go:build system

package system

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestMonitorFetchesByNameWhereWildcardsGetNothingRetained(t *testing.T) {
	t.Parallel()
	now := time.Now().UTC().Format(time.RFC3339)
	retained := []mqtt.Message{{Topic: report.StatusTopic("gw"), Payload: fmt.Appendf(nil, `{"state":"online","gateway":"gw","time":%q,"version":"1"}`, now)}}
	names := retained[0].Topic + "\tgate/d/state"
	for n := range 120 {
		topic := report.DeviceTopic("gw", mqtt.DeviceName(n))
		verdict := fmt.Appendf(nil, `{"id":"s:%d","gateway":"gw","device":%q,"state":"online","since":%[3]q,"time":%[3]q}`, n+1, mqtt.DeviceName(n), now)
		retained, names = append(retained, mqtt.Message{Topic: topic, Payload: verdict}), names+"\t"+topic
	}
	dir := rig.TempDir(t)
	monitor := []string{rig.Binary(t), "monitor", "--json", "--url", "mqtt://" + mock.AWSIoTCore.Start(t, retained...).Address}
	if result := rig.Try(t, rig.Cmd{Args: append(monitor, "--table")}); result.Code == 0 || !strings.Contains(result.Stderr, "--topics") {
		t.Errorf("an empty table passes for the truth: %+v", result)
	}
	list := rig.WriteFile(t, filepath.Join(dir, "topics"), names+"\n")
	table := rig.Decode[struct{ Gateways, Devices []json.RawMessage }](t, []byte(rig.Run(t, append(monitor, "--table", "--topics", list)...)))
	if len(table.Gateways) != 1 || len(table.Devices) != 120 {
		t.Errorf("%d gateways and %d devices", len(table.Gateways), len(table.Devices))
	}

	state := []string{"--state", filepath.Join(dir, "state.db")}
	first := rig.Start(t, rig.Cmd{Args: slices.Concat(monitor, state, []string{"--topics", list})})
	first.WaitOutput(mqtt.DeviceName(119))
	first.WaitOutput("less time than was asked")
	first.Terminate()

	// The session has expired, and a device has failed meanwhile.
	retained[7].Payload = bytes.Replace(bytes.Replace(retained[7].Payload, []byte("online"), []byte("failed"), 1), []byte(`"s:`), []byte(`"s:100`), 1)
	monitor[len(monitor)-1] = "mqtt://" + mock.AWSIoTCore.Start(t, retained...).Address
	second := rig.Start(t, rig.Cmd{Args: slices.Concat(monitor, state)})
	second.WaitOutput("has lost the session")
	second.WaitOutput(`"state":"failed"`)
}

func TestMonitorUnpacksWithinACloudsLimits(t *testing.T) {
	t.Parallel()
	for profile, service := range map[string]mock.Service{"aws-iot-core": mock.AWSIoTCore, "azure-event-grid": mock.AzureEventGrid} {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			broker := service.Start(t)
			rig.Start(t, rig.Cmd{Args: []string{
				rig.Binary(t), "monitor", "--url", "mqtt://" + broker.Address, "--state", filepath.Join(rig.TempDir(t), "state.db"),
				"--profile", profile, "--unpack-as", "envelope", "-V", "311", "-i", "m",
			}})
			rig.Eventually(t, "the subscription to batches", func() bool { return slices.Contains(broker.Log().Subscribed, format.BatchTopic("+")) })
			reader := broker.Log().Conns[slices.IndexFunc(broker.Log().Conns, func(c *mock.Conn) bool { return c.ClientID == "mb" })]
			count := 2 * service.Rate
			for half := range 2 {
				var batch format.Batch
				for n := half * count / 2; n < (half+1)*count/2; n++ {
					m := message.Message{Topic: "gate/d/state", Payload: fmt.Appendf(nil, "%500d", n), Retain: true}
					batch.Add(&format.Item{Message: m, Stream: "s", N: uint64(n), Time: time.UnixMilli(int64(n + 1))})
				}
				reader.Deliver(mqtt.Message{Topic: format.BatchTopic("gw"), Payload: batch.Finish("gw"), ID: uint16(half + 1)})
			}
			rig.Eventually(t, "all are republished", func() bool { return len(broker.Log().Publishes) >= count })
			for n, p := range broker.Log().Publishes {
				e := mock.ReadEnvelope(t, p.Payload)
				if e.Gateway != "gw" || e.ID != fmt.Sprint("s:", n) || e.Time.UnixMilli() != int64(n+1) || n == count-1 && !p.Retain {
					t.Fatalf("message %d: %.150s, retained %v", n, p.Payload, p.Retain)
				}
			}
		})
	}
}
