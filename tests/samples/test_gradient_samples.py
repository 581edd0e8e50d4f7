from samples import train_network


def test_the_network_learns():
    layers, x, labels, losses = train_network.fit(1000)
    assert abs(losses[-1] - train_network.loss(layers, x, labels)) < 0.01
    assert (train_network.scores(layers, x).argmax(axis=1) == labels).mean() > 0.95
