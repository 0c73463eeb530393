package main

import "testing"

func TestAReceiverThatIsNamedTwiceIsCalledOnce(t *testing.T) {
	flags := alertFlags{Alertmanager: []string{"http://localhost:9093", "http://localhost:9093/api/v2/alerts", "http://localhost:9094"}}
	if all, err := flags.receivers(); err != nil || len(all) != 2 {
		t.Errorf("the receivers are %v, %v", all, err)
	}
}
