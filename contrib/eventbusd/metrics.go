package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/otelbus"
)

// metrics gathers what otelbus reports, for Prometheus to scrape. Nothing runs between scrapes.
type metrics struct {
	registry *prometheus.Registry
	option   otelbus.Option // makes a bus or an engine report here
}

func newMetrics() (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	return &metrics{registry, otelbus.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))}, nil
}

// countClients reads the gateway's own bus as a whole. Under otelbus each client would be a series.
func (m *metrics) countClients(gw *gateway.Gateway) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "eventbus_gateway_clients", Help: "Event streams that follow a topic or a stream live."},
		func() float64 { return float64(gw.Bus().Stats().Subscriptions) }))
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}
