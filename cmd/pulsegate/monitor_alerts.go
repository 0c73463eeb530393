package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/alert"
)

// alertFlags can all come from the environment, since most of these URLs are secrets.
type alertFlags struct {
	Alertmanager []string      `group:"Alerts" sep:" " env:"PULSEGATE_ALERTMANAGER" placeholder:"URL" help:"An Alertmanager, as in http://localhost:9093. May be repeated, as may the next three."`
	Slack        []string      `group:"Alerts" sep:" " env:"PULSEGATE_SLACK" placeholder:"URL" help:"A Slack incoming webhook."`
	Ntfy         []string      `group:"Alerts" sep:" " env:"PULSEGATE_NTFY" placeholder:"URL" help:"An ntfy topic, as in https://ntfy.sh/my-topic."`
	AlertWebhook []string      `group:"Alerts" sep:" " env:"PULSEGATE_ALERT_WEBHOOK" placeholder:"URL" help:"Post the same alerts as JSON."`
	AlertAfter   time.Duration `group:"Alerts" default:"2m" help:"How long a problem must last to be worth an alert."`
	TestAlert    bool          `group:"Alerts" help:"Send each of them a test alert, and exit."`
}

func (f alertFlags) receivers() (all []alert.Receiver, err error) {
	if f.AlertAfter < 0 {
		return nil, errors.New("--alert-after cannot be negative")
	}
	for _, flag := range []struct {
		name   string
		format alert.Format
		urls   []string
	}{
		{"--alertmanager", alert.Alertmanager, f.Alertmanager},
		{"--slack", alert.Slack, f.Slack},
		{"--ntfy", alert.Ntfy, f.Ntfy},
		{"--alert-webhook", alert.JSON, f.AlertWebhook},
	} {
		for _, url := range flag.urls {
			receiver, err := alert.NewReceiver(flag.format, url)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", flag.name, err)
			}
			if !slices.Contains(all, receiver) { // or it would get every alert twice
				all = append(all, receiver)
			}
		}
	}
	return all, nil
}

func sendTestAlert(ctx context.Context, receivers []alert.Receiver) (failures error) {
	if receivers == nil {
		return errors.New("--test-alert needs --alertmanager, --slack, --ntfy or --alert-webhook")
	}
	now := time.Now()
	test := []alert.Problem{{
		ID: alert.ID{Site: "pulsegate", Kind: alert.Warning, Key: "test"}, Cause: "test", Since: now, Summary: "Alerts from the monitor arrive here.",
	}}
	for _, receiver := range receivers {
		if err := receiver.Send(ctx, alert.Notice{Began: test, Open: test}, now); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%v: %w", receiver, err))
		} else {
			fmt.Printf("%v took the test alert.\n", receiver)
		}
	}
	return failures
}
